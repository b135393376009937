"""`python -m cylogit`."""

from cylogit.cli import main

main()
