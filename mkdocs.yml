site_name: Strideway
site_description: Safe, fast tensor exchange among NumPy, PyTorch, JAX, Warp and their neighbours
site_dir: build/site
use_directory_urls: false
hooks: [tools/site_hooks.py]
watch: [README.md]
extra_css: [site.css]

# `make docs` builds with --strict, so each of these fails it.
validation:
  omitted_files: warn
  absolute_links: warn
  unrecognized_links: warn
  anchors: warn

theme:
  name: material
  font: false # the site loads nothing from another host
  icon:
    logo: material/swap-horizontal-bold
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: blue grey
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: blue grey

markdown_extensions:
  - tables
  - pymdownx.highlight:
      pygments_lang_class: true
  - pymdownx.superfences
  - toc:
      permalink: true
      toc_depth: 3
      # The anchors that GitHub makes, so that one link works in both places.
      slugify: !!python/object/apply:pymdownx.slugs.slugify { kwds: { case: lower } }

nav:
  - Get started:
      - Overview: index.md
      - quickstart.md
      - sharing.md
      - migrating.md
  - Guides:
      - guides/port.md
      - guides/batches.md
      - guides/resume.md
      - guides/training.md
      - guides/any-framework.md
      - guides/gpu.md
  - Reference:
      - api.md
      - converting.md
      - trees.md
      - filling.md
      - weight-maps.md
      - avoiding-copies.md
      - checkpoints.md
      - gradients.md
      - processes.md
      - sharding.md
      - cuda.md
      - frameworks.md
      - errors.md
      - performance.md
  - For library authors:
      - adding-a-framework.md
      - conformance.md
      - conformance-results.md
  - Inside Strideway:
      - architecture.md
      - patches.md
      - contributing.md
