"""The command line. It loads the library only once a command runs."""
