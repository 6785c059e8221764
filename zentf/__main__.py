from zentf._cli.main import main

main()
