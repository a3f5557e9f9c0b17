# Copy this file to .github/workflows/, and the two beside it to ci/ in your repository.
# requirements.txt lists gradparity beside your own libraries.
name: gradparity

on:
  pull_request:
  schedule:
    - cron: "17 3 * * *"

permissions:
  contents: read
  checks: write

env:
  CXX: g++-16
  # pip compiles gradparity with these. If requirements.txt names a wheel of it, drop the apt-get steps.
  BUILD_PACKAGES: >-
    g++-16 ninja-build libboost-program-options-dev nlohmann-json3-dev libfmt-dev libdlpack-dev
    libhwy-dev libxxhash-dev libpugixml-dev libcereal-dev libre2-dev

jobs:
  shard:
    runs-on: ubuntu-26.04
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install -y $BUILD_PACKAGES
      - run: pip install -r requirements.txt
      - uses: actions/cache@v4
        with:
          path: shard
          key: gradparity-${{ matrix.shard }}-${{ github.run_id }}
          restore-keys: gradparity-${{ matrix.shard }}-
      # The merge gives the verdict, so the statuses 1 and 3 do not stop a shard.
      - name: Check one shard
        run: gradparity run ci/suite.json --shard ${{ matrix.shard }}/4 --since shard --out shard || [[ $? == [13] ]]
      - uses: actions/upload-artifact@v4
        with:
          name: shard-${{ matrix.shard }}
          path: shard/report.json

  merge:
    needs: shard
    # A skipped job would count as green, so this one runs after a lost shard too, and refuses it.
    if: ${{ !cancelled() }}
    runs-on: ubuntu-26.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: sudo apt-get update && sudo apt-get install -y $BUILD_PACKAGES
      - run: pip install -r requirements.txt
      - uses: actions/download-artifact@v4
        with:
          pattern: shard-*
          path: shards
      - name: Merge and judge
        run: gradparity merge shards/* --expect ci/expectations.json --out report
      - name: Write the job summary
        if: ${{ !cancelled() }}
        run: cat report/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: mikepenz/action-junit-report@v5
        if: ${{ !cancelled() }}
        with:
          report_paths: report/junit.xml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: gradparity-report
          path: report
