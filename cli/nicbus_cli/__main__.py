from nicbus_cli.main import main

raise SystemExit(main())
