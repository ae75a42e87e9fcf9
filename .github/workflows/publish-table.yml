# Publishes the table that `ggufcheck runtimes update` fetches, as the assets of the release `table`.
name: Publish the support table

on:
  schedule:
    - cron: "43 3 * * *"
  push:
    branches: [main]
    paths: ["data/**", "compat/__init__.py"]
  workflow_dispatch:

permissions:
  contents: write
  actions: write

concurrency:
  group: publish-table

jobs:
  publish:
    runs-on: ubuntu-latest
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v6
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make setup
      - name: Keep the schedule, which GitHub ends after 60 days without activity
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          gh workflow enable publish-table.yml
          gh workflow enable update-table.yml
      - name: Download the last published table
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          if ! gh release view table > /dev/null; then
            gh release create table --latest=false --title "Support table" \
              --notes "The files that 'ggufcheck runtimes update' fetches."
          fi
          assets=$(gh release view table --json assets --jq '.assets[].name')
          if grep -qx index.json <<< "$assets"; then
            gh release download table --dir build/last --pattern index.json
            jq -r '.tables[].file' build/last/index.json |
              xargs -I FILE gh release download table --dir build/last --pattern FILE
            mkdir build/new
            cp build/last/index.json build/new
          fi
      - name: Take over its builds
        if: hashFiles('build/last/index.json') != ''
        continue-on-error: true # after a change of format, mining starts from data/
        run: .venv/bin/ggufcheck runtimes update --from build/last --builds-only
      - name: Mine new builds and releases
        id: mine
        continue-on-error: true # one runtime that fails must not hold back the others
        run: .venv/bin/ggufcheck runtimes update --mine --summary "$GITHUB_STEP_SUMMARY"
      - name: Pack
        id: pack
        run: |
          file=$(.venv/bin/ggufcheck runtimes pack build/new --json | jq -er .published.file)
          echo "file=$file" >> "$GITHUB_OUTPUT"
      - name: Install it as a user would, and test the rules with it
        env:
          ARCHIVE: build/new/${{ steps.pack.outputs.file }}
          XDG_DATA_HOME: ${{ runner.temp }}/user
        run: |
          .venv/bin/ggufcheck runtimes update --from build/new
          tar --zstd --extract --touch --file "$ARCHIVE" --directory data
          .venv/bin/pytest -q --numprocesses auto -m 'not slow' tests/rules tests/table
      - name: Upload the archive, and then the index that names it
        if: hashFiles(format('build/last/{0}', steps.pack.outputs.file)) == ''
        env:
          ARCHIVE: build/new/${{ steps.pack.outputs.file }}
          GH_TOKEN: ${{ github.token }}
        run: |
          gh release upload table "$ARCHIVE" --clobber
          gh release upload table build/new/index.json --clobber
      - name: Delete the archives that neither this index nor the last one names
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          for asset in $(gh release view table --json assets --jq '.assets[].name | select(endswith(".tar.zst"))'); do
            grep -qsF "\"$asset\"" build/new/index.json build/last/index.json ||
              gh release delete-asset table "$asset" --yes
          done
      - if: steps.mine.outcome != 'success'
        run: exit 1
