site_name: sympatry
site_description: Joint species distribution models, by likelihood or by MCMC
use_directory_urls: false

theme:
  name: material
  font: false
  palette: { primary: teal }
  features: [content.code.copy, navigation.footer, navigation.sections]
extra_css: [manual.css]

nav:
  - Start:
      - index.md
      - first-analysis.md
      - from-r.md
  - Jobs:
      - communities.md
      - hierarchical.md
      - sur.md
      - selection.md
  - Worked examples:
      - before-after.md
      - metabarcoding.md
  - Stating a model:
      - input.md
      - formulas.md
      - terms.md
      - families.md
  - After the fit:
      - interpreting.md
      - prediction.md
      - checking.md
      - comparing.md
      - plots.md
  - Running:
      - command-line.md
      - study-files.md
      - long-runs.md
  - Reference:
      - api.md
      - methods.md
      - performance.md
      - limits.md

validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.superfences
  - toc: { permalink: true }

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            force_inspection: true
            heading_level: 3
            show_root_heading: true
            show_root_full_path: false
            show_source: false
            show_bases: false
            show_if_no_docstring: true
            inherited_members: true
            merge_init_into_class: true
            docstring_style: null
