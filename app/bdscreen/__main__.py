from bdscreen.cli import main

main()
