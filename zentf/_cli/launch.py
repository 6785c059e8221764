"""Run as a file by `zentf run`: launch.py SCRIPT ARGS..."""

import sys
import types
from pathlib import Path

if __name__ == "__main__":
    sys.path[0] = str(Path(__file__).parents[2])
    import zentf

    zentf.patch_keras()
    del sys.argv[0]
    script = Path(sys.argv[0]).absolute()
    sys.path[0] = str(script.resolve().parent)
    # Under runpy the module would end with the script's last line, before its threads do.
    main = sys.modules["__main__"] = types.ModuleType("__main__")
    main.__file__ = str(script)
    exec(compile(script.read_bytes(), script, "exec"), vars(main))
