"""`python -m tfscore` is the `tfscore` script."""

from tfscore._launcher import main

main()
