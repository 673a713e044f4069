"""Unpickles what the parent sends, which imports it. The main script runs only if it is needed."""

import io
import pickle
import re
import sys
from contextlib import suppress
from importlib.util import find_spec
from types import CodeType, ModuleType
from typing import Any

from taskglass._calling.child_imports import refusing_supervisors
from taskglass._model.errors import FatalError
from taskglass._processes.addresses import MAIN_MODULES
from taskglass._processes.exceptions import SentException, pack_exception, unpack_exception
from taskglass._processes.messages import Setup

_MAY_NAME_MAIN = re.compile(b"_main__")


class Imports:
    """One for each process."""

    def __init__(self) -> None:
        self.setup: Setup | None = None
        self._has_main = False
        self._main_failure: list[SentException] | None = None

    def unpickle(self, data: bytes | memoryview) -> Any:
        """Raises whatever an import raises."""
        if self._has_main or not _MAY_NAME_MAIN.search(data):
            return pickle.loads(data)  # Quicker, and it makes no copy of the data.
        return _Unpickler(data, self).load()

    def import_main(self) -> None:
        """Run the parent's script under multiprocessing's name for it, so that its guard holds."""
        if self._main_failure is not None:
            raise unpack_exception(self._main_failure)
        if self._has_main or self.setup is None or self.setup.main_file is None:
            return
        main = ModuleType("__mp_main__")
        main.__file__ = file = self.setup.main_file
        if (name := self.setup.main_module) and name != "__main__":
            main.__package__ = name.rpartition(".")[0]
            with suppress(ImportError, ValueError):
                main.__spec__ = find_spec(name)
        with io.open_code(file) as source:
            code = compile(source.read(), file, "exec", dont_inherit=True)
        sys.modules["__main__"] = sys.modules["__mp_main__"] = main
        try:
            with refusing_supervisors():
                _call_script(code, main)
        except FatalError as error:  # It has no guard. Once is enough for what it does on the way.
            self._main_failure = pack_exception(error)
            raise
        self._has_main = True


def _call_script(code: CodeType, module: ModuleType) -> None:
    exec(code, vars(module))


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes | memoryview, imports: Imports) -> None:
        super().__init__(io.BytesIO(data))
        self._imports = imports

    def find_class(self, module: str, name: str) -> Any:
        if module in MAIN_MODULES:
            self._imports.import_main()
        return super().find_class(module, name)
