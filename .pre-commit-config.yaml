# The tools' versions are pinned once, in pyproject.toml, and `make lint` installs them.
repos:
  - repo: local
    hooks:
      - id: lint
        name: ruff, cython-lint and mypy
        entry: make lint
        language: system
        files: \.(py|pyi|pyx|pxd|pxi|toml)$
        pass_filenames: false
