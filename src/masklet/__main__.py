from masklet.cli import main

main()
