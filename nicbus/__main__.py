from nicbus.cli import main

raise SystemExit(main())
