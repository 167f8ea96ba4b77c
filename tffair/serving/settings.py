"""Where a server listens."""

import dataclasses
import socket

from tffair.errors import InputError
from tffair.settings import Settings, setting


@dataclasses.dataclass(frozen=True)
class ServerSettings(Settings):
    host: str = setting("127.0.0.1", "The address to listen on. The server has no authentication.")
    port: int = setting(8080, "The port for REST.", at_least=1, below=65536)
    grpc_port: int = setting(8081, "The port for gRPC.", at_least=1, below=65536)
    metrics_port: int | None = setting(
        None, "A port for the server's own Prometheus metrics.", at_least=1, below=65536
    )
    batch_size: int = setting(
        16, "The most faces of different requests that are embedded together.", at_least=1
    )

    def require_free_ports(self) -> None:
        """gRPC would share a port with another server in silence, and each would get some of the requests."""
        ports = {"port": self.port, "grpc_port": self.grpc_port, "metrics_port": self.metrics_port}
        ports = {flag: port for flag, port in ports.items() if port is not None}
        if len(set(ports.values())) < len(ports):
            raise InputError("--port, --grpc_port and --metrics_port must differ.")
        for flag, port in ports.items():
            try:
                socket.create_server((self.host, port)).close()
            except OSError as error:
                raise InputError(
                    f"Cannot listen on {self.host} at --{flag}={port}: {error.strerror}."
                ) from None
