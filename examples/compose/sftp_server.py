"""The SFTP server of compose.yaml, for a trial only: `python sftp_server.py FOLDER HOST PORT`."""

import asyncio
import hmac
import os
import sys
from functools import partial
from pathlib import Path

import asyncssh


class Login(asyncssh.SSHServer):
    def password_auth_supported(self) -> bool:
        return True

    def validate_password(self, username: str, password: str) -> bool:
        return hmac.compare_digest(password.encode(), os.environ["PASSWORD"].encode())


async def serve(folder: Path, host: str, port: int) -> None:
    files, key_file = folder / "files", folder / "host_key"
    (files / "acme" / "in").mkdir(parents=True, exist_ok=True)
    if not key_file.exists():
        asyncssh.generate_private_key("ssh-ed25519").write_private_key(key_file)
    key = asyncssh.read_private_key(key_file)
    confined = partial(asyncssh.SFTPServer, chroot=bytes(files))
    server = await asyncssh.create_server(Login, host, port, server_host_keys=[key], sftp_factory=confined)
    (folder / "known_hosts").write_bytes(b"* " + key.export_public_key())
    await server.wait_closed()


if __name__ == "__main__":
    asyncio.run(serve(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
