site_name: jaxfdr
site_description: What a multiple-testing procedure costs, and how bad it can get
strict: true
use_directory_urls: false  # so that site/index.html opens without a server

theme:
  name: readthedocs
  highlightjs: false  # it would come from another host; Pygments colours the code at build time
  navigation_depth: 2

hooks: [scripts/manual/hooks.py]
extra_css: [style.css]

markdown_extensions:
  - attr_list
  - def_list
  - codehilite: {guess_lang: false, noclasses: true}
  - toc: {permalink: true}

validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

nav:
  - Overview: index.md
  - Getting started: getting-started.md
  - Your job:
      - Compare my procedure: tutorial.md
      - Your own procedure and test: own.md
      - Plan a study: planning.md
      - Audit a rule: audit.md
      - Find a worst case: search.md
      - Adjust my results: data.md
      - Streams of tests: streams.md
      - Run at scale: studies.md
  - Look it up:
      - Procedures: procedures.md
      - Models: models.md
      - Simulated and exact figures: engines.md
      - Feature selection: selection.md
      - Write your own classes: extending.md
      - Metrics, results and limits: reference.md
      - Python reference: api.md
      - Command reference: commands.md
  - Findings:
      - Gallery: gallery.md
      - Experiments: experiments.md
      - Benchmarks: benchmarks.md
  - The project:
      - Internals: internals.md
      - Changelog: CHANGELOG.md
