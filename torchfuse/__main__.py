from torchfuse.cli import main

raise SystemExit(main())
