"""A command's `--help`, in the user's words: typer's own shows Python's types."""

from typing import Any

from typer.core import TyperCommand


class PlainCommand(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        pieces = ["[OPTIONS]"]
        for argument in self._arguments():
            name = _name_of(argument)
            pieces.append(name if argument.required or name.startswith("[") else f"[{name}]")
        return pieces

    def format_options(self, ctx: Any, formatter: Any) -> None:
        arguments = [(_name_of(argument), argument.help or "") for argument in self._arguments()]
        options = [_row_of(each) for each in _shown(self.get_params(ctx), "option")]
        for title, rows in (("Arguments", arguments), ("Options", options)):
            if rows:
                with formatter.section(title):
                    formatter.write_dl(rows)

    def _arguments(self) -> list[Any]:
        return _shown(self.params, "argument")


def _shown(parameters: list[Any], kind: str) -> list[Any]:
    return [each for each in parameters if each.param_type_name == kind and not each.hidden]


def _name_of(parameter: Any) -> str:
    return str(parameter.metavar or parameter.name.upper())


def _row_of(option: Any) -> tuple[str, str]:
    names = ", ".join(sorted(option.opts, key=len))
    if option.is_flag:
        return names, option.help or ""
    words = [option.help or ""]
    if option.required:
        words.append("Required.")
    elif option.default is not None:
        words.append(f"Default: {option.default}.")
    return f"{names} {_name_of(option)}", " ".join(words)
