from bayesdyad.cli import main

raise SystemExit(main())
