- id: ggufcheck
  name: ggufcheck
  description: Check the flags and settings of launch files for llama.cpp and Ollama, without their models.
  language: python
  entry: ggufcheck check --no-models --skip-unrelated
  require_serial: true
  files: |
    (?xi)(^|/)(
      (config|(docker-)?compose(\.override)?|[^/]*llama[-_]?swap[^/]*)\.ya?ml
      | (presets?|models|[^/]*llama[^/]*)\.ini
      | [^/]*llama[^/]*\.service
      | modelfile | [^/]*[._-]modelfile
    )$
