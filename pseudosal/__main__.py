"""The entry point of `python -m pseudosal`."""

from pseudosal.cli import main

if __name__ == "__main__":
    main(prog_name="pseudosal")
