site_name: masklet
theme:
  name: readthedocs
  highlightjs: false # it would be loaded from another host
nav:
  - index.md
  - Using it: [tracking.md, animals.md, detectors.md, viewing.md, collections.md, rendering.md, teaching.md, training.md, python.md]
  - Files and scores: [results.md, files.md, formats.md, scoring.md, submissions.md]
  - How it works: [method.md, hevis.md, benchmarks.md, glossary.md]
  - Extending it: [contributing.md, development.md, api.md]
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            extensions: [.ci/settings_docs.py]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
            show_attribute_values: false
            show_labels: false
            filters: ["!^_", "^__call__$"]
            inherited_members: [identity]
