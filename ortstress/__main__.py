from ortstress.cli.main import main

main()
