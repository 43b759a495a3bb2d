# Zensical reads this in build/docs, once __main__.py has added the navigation.
site_name: streamdml
docs_dir: source
site_dir: site
use_directory_urls: false # So that the pages also open from a disk.
extra_css: [style.css]

theme:
  font: false # The default comes from another host.
  features: [content.code.copy, navigation.indexes, navigation.tabs, navigation.footer]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
    - media: "(prefers-color-scheme: dark)"
      scheme: slate

markdown_extensions:
  - admonition
  - tables
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      slugify: {object: pymdownx.slugs.slugify, kwds: {case: lower}} # A Git host's anchors.

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [../..]
          options:
            extensions: [../../scripts/docs/inheritance.py]
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            docstring_section_style: list
            heading_level: 1
            inherited_members: true
            merge_init_into_class: true
            separate_signature: true
            line_length: 80
            show_bases: false
            show_if_no_docstring: true
            show_root_heading: true
            show_source: false
