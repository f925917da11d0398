"""``python -m persuade`` is the `persuade` command."""

from persuade.cli import main

if __name__ == "__main__":
    main()
