from victor.cli.main import main

main()
