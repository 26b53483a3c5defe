"""The public surface as it is, one fact to a line.

This is the only part of the surface's test that names private modules.
"""

import argparse
import configparser
import contextlib
import dataclasses
import enum
import inspect
import io
import json
import pathlib
import pkgutil

import prometheus_client
from oslo_messaging.notify import _impl_test as notified
from prometheus_client.parser import text_string_to_metric_families

import computevol
from computevol import metrics, ports, testing
from computevol.adapters.notifications import Notifier
from computevol.cmd.doctor import CHECKS
from computevol.cmd.main import COMMANDS, Program
from computevol.config import files as config
from computevol.config import options as conf
from computevol.model import Step
from computevol.policy.diagnosis.findings import KINDS
from computevol.testing import plugin
from computevol.testing._faults import _INWARD

#: Callers are handed these, and do not call their constructors.
HANDED_OUT = {"VolumeManager", "FakeCinder", "FakeGuest", "FakeHost"}


def describe(folder):
    """``folder`` is for scratch files."""
    return {
        *library(),
        *words(),
        *commands(),
        *runs(),
        *options(),
        *telemetry(folder),
        *packaging(),
    }


def library():
    cloud = testing.FakeCloud()
    made = [cloud, cloud.cinder, cloud.clock, cloud.host(), cloud.boot_guest()]
    made.append(metrics.Metrics())
    instances = {type(each): each for each in made}
    for module, names in (
        (computevol, computevol.__all__),
        (testing, testing.__all__),
        (metrics, ["Metrics"]),
    ):
        for name in names:
            thing, path = getattr(module, name), f"{module.__name__}.{name}"
            yield path
            if inspect.isclass(thing):
                yield from _class(path, thing, instances.get(thing))
            else:
                yield from _signature(path, thing)
    for name, thing in vars(plugin).items():
        if name.startswith("fake_") and "fixture" in repr(thing):
            yield f"pytest fixture {name}"


def _class(path, cls, instance):
    for base in cls.__mro__[1:-1]:
        if base.__name__ in (*computevol.__all__, "Fixture") or (
            base.__module__ == "builtins"
        ):
            yield f"{path} is a {base.__name__}"
    if issubclass(cls, enum.Enum):
        for name, member in cls.__members__.items():
            yield f"{path}.{name} = {member.value!r}, printed as {member}"
        return
    if issubclass(cls, BaseException):
        error = cls("message")
        yield f"{path}('message') says {error}"
        if hasattr(error, "retryable"):
            yield f"{path}.retryable = {error.retryable}"
        for name in inspect.get_annotations(cls):
            yield f"{path}.{name}"
        return
    if cls.__name__ not in HANDED_OUT:
        yield from _signature(path, cls)
    members = dict(vars(instance)) if instance else {}
    for base in reversed(cls.__mro__):
        if base.__module__.startswith("computevol"):
            members |= {name: getattr(cls, name) for name in vars(base)}
    if dataclasses.is_dataclass(cls):
        members |= dict.fromkeys(f.name for f in dataclasses.fields(cls))
        if cls.__dataclass_params__.frozen:
            yield f"{path} is a frozen dataclass"
    for name, member in members.items():
        if name[0] != "_" or name in ("__call__", "__enter__", "__exit__"):
            if inspect.isroutine(member):
                yield from _signature(f"{path}.{name}", member)
            else:
                yield f"{path}.{name}"


def _signature(path, function):
    yield f"{path}()"
    parameters = dict(inspect.signature(function).parameters)
    parameters.pop("self", None)
    for place, (name, each) in enumerate(parameters.items()):
        if each.kind in (each.VAR_POSITIONAL, each.VAR_KEYWORD):
            continue
        if each.kind is not each.POSITIONAL_ONLY:
            yield f"{path}() takes {name}"
        if each.kind is not each.KEYWORD_ONLY:
            yield f"{path}() takes {name} at {place}"
        if each.default is each.empty:
            yield f"{path}() requires {name}"
        else:
            yield f"{path}() defaults {name} to {each.default!r}"


def words():
    for step in Step:
        yield f"Event.step {step.name.lower()}"
    for kind in KINDS:
        yield f"finding {kind.name} has the risk {kind.risk}"
    for name in CHECKS:
        yield f"doctor checks {name}"
    for port in ("Store", "Cinder", "Host", "Guest", "Keys"):
        for name in dir(getattr(ports, port)):
            if name[0] != "_" and name not in {*_INWARD, "snapshot"}:
                yield f"fake call {port.lower()}.{name}"


def _command(program, verb):
    cls, _, _ = program.command_manager.find_command([verb])
    return cls(program, program.parser.parse_args([]), cmd_name=verb)


def commands():
    program = Program()
    yield from _arguments("computevol", program.parser._actions)
    for verb in COMMANDS:
        command = _command(program, verb)
        own = argparse.ArgumentParser(add_help=False)
        command.add_arguments(own)
        # Of cliff's own, only those that scripts need.
        names = {each.dest for each in own._actions} | {"formatter", "columns"}
        actions = command.get_parser(verb)._actions
        yield from _arguments(
            f"computevol {verb}", [a for a in actions if a.dest in names]
        )
        for key in command.keys:
            yield f"computevol {verb} has the JSON key {key}"


def _arguments(path, actions):
    yield path
    positional = [each for each in actions if not each.option_strings]
    for place, each in enumerate(positional):
        yield f"{path} takes {each.metavar} at {place}, nargs {each.nargs}"
        if each.required:
            yield f"{path} requires argument {place}"
    for each in actions:
        for flag in each.option_strings:
            yield f"{path} {flag}, nargs {each.nargs}, default {each.default}"
            if isinstance(each, argparse._AppendAction):
                yield f"{path} {flag} can be repeated"
            if each.required:
                yield f"{path} requires {flag}"
            for choice in each.choices or ():
                yield f"{path} {flag} {choice}"


def runs():
    """The exit code, and the keys that have a value, on a fake cloud."""
    cloud = testing.FakeCloud()
    guest, old, new = cloud.boot_guest(), *map(cloud.create_volume, [""] * 2)

    def run(case, verb, *arguments):
        program = Program()
        program.stdout = io.StringIO()
        command = _command(program, verb)
        command.open = cloud.manager
        parsed = command.get_parser(verb).parse_args([*arguments, "-fjson"])
        yield f"computevol {verb}, {case}: exit {command.run(parsed)}"
        for record in json.loads(program.stdout.getvalue() or "[]"):
            for key, value in record.items():
                if value is not None:
                    said = f" {value}" if key in ("outcome", "finding") else ""
                    kind = type(value).__name__
                    yield f"computevol {verb}, {case}: {kind} {key}{said}"
            for place in record.get("places") or ():
                yield f"computevol {verb}, {case}: places has {place}"

    yield from run("bad id", "volume-attach", guest.id, "not/an id")
    yield from run("no volume", "volume-attach", guest.id, cloud.new_id())
    yield from run("done", "volume-attach", guest.id, old, "--tag", "logs")
    yield from run("again", "volume-attach", guest.id, old)
    yield from run("one", "volume-attachments")
    yield from run("clean", "audit")
    yield from run("same size", "volume-extend", guest.id, old)
    yield from run("running", "volume-refresh", guest.id, old)
    yield from run("done", "volume-swap", guest.id, old, new)
    yield from run("connected", "instance-reconnect", guest.id)
    yield from run("dry", "volume-detach", guest.id, new, "--dry-run")
    with cloud.cinder.outage():
        yield from run("no Cinder", "volume-detach", guest.id, new)
        yield from run("no Cinder", "audit")
    yield from run("found", "audit")
    yield from run("dry", "repair", "--dry-run")
    yield from run("done", "recover")
    yield from run("again", "volume-detach", guest.id, new)
    cloud.manager().attach(guest.id, old)
    guest.destroy()
    yield from run("done", "instance-teardown", guest.id)


def options():
    for group, listed in conf.list_opts():
        own = {each.dest for each in conf.GROUPS[group]}
        for each in listed:
            path = f"option [{group}] {each.dest}"
            yield path
            if each.dest not in own:
                continue  # the rest is keystoneauth's to keep
            default = each.sample_default or each.default
            yield f"{path} is {type(each.type).__name__}, default {default!r}"
            if each.secret:
                yield f"{path} is secret"
            for choice in getattr(each.type, "choices", None) or ():
                yield f"{path} can be {choice}"
            for old in each.deprecated_opts:
                name = old.name or each.dest
                yield f"{path} was [{old.group or group}] {name}"


def _events(listener):
    cloud = testing.FakeCloud()
    manager = cloud.manager(on_event=listener)
    guest, old, new = cloud.boot_guest(), *map(cloud.create_volume, [""] * 2)
    for name in ("reserve", "connect", "attach", "extend"):
        getattr(manager, name)(guest.id, old)
    manager.swap(guest.id, old, new)
    guest.stop()
    for name in ("refresh", "disconnect", "attach"):
        getattr(manager, name)(guest.id, new)
    manager.reconnect(guest.id)
    for mend in (manager.recover, manager.repair):
        manager.attach(guest.id, old)
        with cloud.cinder.outage():
            manager.detach_many(guest.id, [old], timeout=0)
        mend()
    with contextlib.suppress(computevol.NotFound):
        manager.attach(guest.id, cloud.new_id())
    guest.destroy()
    manager.teardown(guest.id)
    return manager


def telemetry(folder):
    (folder / "conf").write_text(
        "[DEFAULT]\nhost = compute-1\n[oslo_messaging_notifications]\n"
        "driver = test\ntransport_url = fake:/\n"
    )
    notifier = Notifier(config.load([folder / "conf"], ()))
    registry = prometheus_client.CollectorRegistry()
    counter, events = metrics.Metrics(registry=registry), []
    notified.reset()
    counter.manager = _events(events.append)
    for event in events:
        notifier(event)
        counter(event)
        yield f"Event.operation {event.operation}"
        yield f"Event.phase {event.phase}"
        if event.step in ("create", "connect", "plug", "unplug", "delete"):
            yield f"Event.step {event.step} is sent"
    for context, message, priority, _ in notified.NOTIFICATIONS:
        yield f"notification {message['event_type']} is {priority}"
        yield f"notification publisher {message['publisher_id']}"
        yield from (f"notification field {k}" for k in message["payload"])
        yield from (f"notification context {key}" for key in context)
    notified.reset()
    metrics.write_findings(str(folder / "audit.prom"), [])
    audit = text_string_to_metric_families((folder / "audit.prom").read_text())
    for family in (*registry.collect(), *audit):
        if not family.name.endswith("_created"):
            for sample in family.samples:
                labels = ",".join(sorted(sample.labels.keys() - {"le"}))
                yield f"metric {family.name}{{{labels}}} is a {family.type}"
                if state := sample.labels.get("state"):
                    yield f"metric {family.name} has the state {state}"


def packaging():
    setup = configparser.ConfigParser()
    setup.read(pathlib.Path(computevol.__file__).parents[1] / "setup.cfg")
    for group, lines in setup["options.entry_points"].items():
        for line in lines.strip().splitlines():
            name, target = map(str.strip, line.split("="))
            pkgutil.resolve_name(target)
            yield f"entry point {group} {name}"
    for extra in setup["options.extras_require"]:
        yield f"extra {extra}"
