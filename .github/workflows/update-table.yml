# Keeps the shipped data/ up to date. The pull request needs a setting that is off by default:
# Settings > Actions > General > "Allow GitHub Actions to create and approve pull requests".
# publish-table.yml keeps this schedule from ending after 60 days without activity.
name: Update the runtime table

on:
  schedule:
    - cron: "17 4 * * 1"
  workflow_dispatch:

permissions:
  contents: write
  pull-requests: write

jobs:
  update:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v6
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make setup
      - name: Mine new builds and releases
        id: mine
        continue-on-error: true # one runtime that fails must not hold back the others
        run: .venv/bin/ggufcheck runtimes update --output data --summary "$RUNNER_TEMP/summary.md"
      - name: Refresh the output that the manual shows
        continue-on-error: true
        run: .venv/bin/pytest -q tests/test_docs.py --update-docs -k output_shown
      - name: Test
        id: test
        continue-on-error: true
        run: make test
      - name: Open a pull request
        env:
          GH_TOKEN: ${{ github.token }}
          OUTCOME: "Mining: ${{ steps.mine.outcome }}. Tests: ${{ steps.test.outcome }}."
        run: |
          git add data docs README.md
          git diff --cached --quiet && exit 0
          git -c user.name="github-actions[bot]" -c user.email="41898282+github-actions[bot]@users.noreply.github.com" \
            commit --message "Update the runtime table"
          git push --force origin HEAD:refs/heads/update-table
          printf '\n%s\n' "$OUTCOME" >> "$RUNNER_TEMP/summary.md"
          if [ -z "$(gh pr list --head update-table --json number --jq '.[].number')" ]; then
            gh pr create --head update-table --title "Update the runtime table" --body-file "$RUNNER_TEMP/summary.md"
          else
            gh pr edit update-table --body-file "$RUNNER_TEMP/summary.md"
          fi
      - if: steps.mine.outcome != 'success' || steps.test.outcome != 'success'
        run: exit 1
