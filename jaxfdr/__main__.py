"""`python -m jaxfdr`."""

from jaxfdr.cli import main

main()
