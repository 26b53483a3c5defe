"""Command line of nova-peer. Every command prints JSON; README.md has the details."""

import argparse
import base64
import configparser
import json
import os
import socket
import sqlite3
import subprocess
import sys
import traceback
from pathlib import Path


def write_conf(home, cloud, hypervisor, host):
    env = json.loads((cloud / "env.json").read_text())
    user = env["users"]["nova"]
    auth = {
        "auth_type": "password",
        "auth_url": env["auth_url"],
        "username": user["username"],
        "password": user["password"],
        "project_name": user["project_name"],
        "user_domain_id": "default",
        "project_domain_id": "default",
    }
    conf = configparser.ConfigParser(interpolation=None)
    conf.read_dict(
        {
            "DEFAULT": {
                "host": host,
                "my_ip": "127.0.0.1",
                "my_block_storage_ip": "127.0.0.1",
                "state_path": home,
                "log_file": home / "nova.log",
                "compute_driver": "libvirt.LibvirtDriver",
                "transport_url": "fake:/",
                "service_down_time": 10**9,  # nothing sends heartbeats here
            },
            "database": {"connection": f"sqlite:///{home}/nova.sqlite"},
            "api_database": {"connection": f"sqlite:///{home}/nova_api.sqlite"},
            "cinder": auth,
            "service_user": {"send_service_user_token": "true", **auth},
            "libvirt": {
                "virt_type": "qemu",
                "connection_uri": (hypervisor / "uri").read_text().strip(),
            },
            "key_manager": {
                "backend": "nova.keymgr.conf_key_mgr.ConfKeyManager",
                "fixed_key": env["fixed_key"],
            },
            "oslo_concurrency": {"lock_path": home / "locks"},
            "os_brick": {"lock_path": home / "locks"},
            "workarounds": {"handle_virt_lifecycle_events": "false"},
        }
    )
    with open(home / "nova.conf", "w") as file:
        conf.write(file)
    (home / "peer.json").write_text(
        json.dumps({"cloud": str(cloud), "hypervisor": str(hypervisor)})
    )


def define_ceph_secret(cloud, hypervisor):
    """Nova expects the deployer to have given libvirt the key of Cinder's Ceph user."""
    if ceph := json.loads((cloud / "env.json").read_text()).get("ceph"):
        import libvirt

        connection = libvirt.open((hypervisor / "uri").read_text().strip())
        if ceph["secret_uuid"] not in connection.listSecrets():
            connection.secretDefineXML(
                "<secret><uuid>{secret_uuid}</uuid><usage type='ceph'><name>{secret_uuid}</name>"
                "</usage></secret>".format(**ceph)
            ).setValue(base64.b64decode(ceph["key"]))


def init(home, cloud, hypervisor, host):
    for name in ("locks", "instances"):
        (home / name).mkdir(parents=True, exist_ok=True)
    write_conf(home, cloud.resolve(), hypervisor.resolve(), host)
    define_ceph_secret(cloud, hypervisor)
    for command in ("api_db", "db"):
        subprocess.run(
            [sys.executable, __file__, home, "manage", command, "sync"],
            check=True,
            stdout=sys.stderr,
        )
    for name in ("nova.sqlite", "nova_api.sqlite"):
        sqlite3.connect(home / name).execute("PRAGMA journal_mode=WAL").fetchall()
    import stack

    stack.register_host(home)
    return {"ok": True, "conf": str(home / "nova.conf")}


def manage(home, arguments):
    import stack
    from nova.cmd import manage

    stack.neutralise()
    sys.argv = ["nova-manage", "--config-file", str(home / "nova.conf"), *arguments]
    return manage.main()


def serve(nova):
    print(json.dumps({"ready": True}), flush=True)
    for line in sys.stdin:
        try:
            reply = nova.handle(**json.loads(line))
        except Exception as error:
            reply = {"ok": False, "stage": "peer", "error": repr(error)}
        print(json.dumps(reply, default=str), flush=True)


def respawn():
    """Returns in a child, and again in a new one after each crash. That saves the imports."""
    while child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        if status != 137:
            os._exit(status & 255)
        print(json.dumps({"ok": False, "stage": "crashed"}), flush=True)


def parse():
    parser = argparse.ArgumentParser(prog="nova-peer", description=__doc__)
    parser.add_argument("dir", type=lambda path: Path(path).resolve())
    commands = parser.add_subparsers(dest="op", required=True)
    command = commands.add_parser("init", help="write nova.conf and create the databases")
    command.add_argument("cloud", type=Path)
    command.add_argument("hypervisor", type=Path)
    command.add_argument("--host", default=socket.gethostname())
    command = commands.add_parser("adopt-guest", help="make a lab guest a Nova instance")
    command.add_argument("instance")
    command.add_argument("--user", default="demo")
    for name in ("attach", "detach"):
        command = commands.add_parser(name, help=f"{name} as the owner of the instance")
        command.add_argument("instance")
        command.add_argument("volume")
        command.add_argument(
            "--crash-after",
            metavar="EFFECT",
            type=lambda text: int(text) if text.isdigit() else text,
            help="exit 137 after this effect (its number or part of its name)",
        )
    commands.add_parser("reboot", help="hard reboot").add_argument("instance")
    commands.add_parser("show", help="BDM rows and guest disks").add_argument("instance")
    commands.add_parser("serve", help="one JSON request per line on stdin").add_argument(
        "--respawn", action="store_true", help="start again after a crash"
    )
    commands.add_parser("manage", help="run nova-manage").add_argument(
        "arguments", nargs=argparse.REMAINDER
    )
    return vars(parser.parse_args())


def main():
    request = parse()
    home = request.pop("dir")
    if request["op"] == "manage":
        return manage(home, request["arguments"])
    if request["op"] == "init":
        reply = init(home, request["cloud"], request["hypervisor"], request["host"])
    else:
        import stack

        if request.pop("respawn", False):
            respawn()
        nova = stack.Nova(home)
        if request["op"] == "serve":
            return serve(nova)
        reply = nova.handle(**request)
    print(json.dumps(reply, indent=1, default=str))
    return 0 if reply["ok"] else 1


if __name__ == "__main__":
    try:
        status = main()
    except (Exception, KeyboardInterrupt):
        traceback.print_exc()
        status = 2
    sys.stdout.flush()
    os._exit(status or 0)  # Nova's event threads never end
