# `make docs` first runs docs/site/, which writes the pages and their navigation into build/.
INHERIT: build/nav.yml
docs_dir: build/pages
site_dir: build/site
site_name: Stoker
use_directory_urls: false # The site also opens from a disk.

strict: true
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # The site fetches nothing from other hosts.
  icon:
    logo: material/fire
  features: [content.code.copy, navigation.footer, navigation.sections, navigation.tabs, toc.follow]
  palette:
    - media: "(prefers-color-scheme: light)"
      primary: blue grey
      accent: deep orange
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey
      accent: deep orange
extra_css: [style.css]

markdown_extensions:
  - attr_list
  - pymdownx.highlight
  - pymdownx.superfences
  - toc:
      permalink: true
      # Anchors are those of a git host.
      slugify: !!python/object/apply:pymdownx.slugs.slugify {kwds: {case: lower}}

plugins:
  - search
  - autorefs:
      link_titles: false
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options:
              returns_multiple_items: false
              returns_named_value: false
              warn_missing_types: false
            docstring_section_style: list
            extensions: [docs.site.signatures]
            filters: ["!^_", "^__call__$"]
            heading_level: 3
            line_length: 88
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_attribute_values: false
            show_bases: false # Most are private, so the reference names the public ones itself.
            show_root_heading: true
            show_source: false
            show_symbol_type_heading: true
