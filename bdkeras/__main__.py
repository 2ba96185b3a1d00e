from bdkeras.cli import main

main()
