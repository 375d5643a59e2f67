from ECONIBLib.cli.app import main

main()
