"""Running the review app on this machine."""

import os
import secrets
import socket
import time
from threading import Event, Thread

import uvicorn

from torchtubes.errors import InputError
from torchtubes.review.app import make_app
from torchtubes.review.collection import Collection
from torchtubes.review.embeddings import Embeddings
from torchtubes.review.following import Discover
from torchtubes.review.outlining import LazyMasker

_IDLE_SECONDS = 0.2
_BREATH_SECONDS = 0.001  # between two videos, in which a waiting request takes the lock


class ReviewServer:
    """It listens from the start, so that ``address`` can be opened at once, and answers during ``run``."""

    def __init__(
        self,
        collection: Collection,
        discover: Discover,
        port: int = 0,
        video_root: str | os.PathLike[str] | None = None,
        masker: LazyMasker | None = None,
        embeddings: Embeddings | None = None,
    ) -> None:
        try:
            self._socket = socket.create_server(("127.0.0.1", port))
        except OSError as error:
            raise InputError(
                f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. Choose another."
            ) from error
        # asyncio sets this only on sockets that it made. Without it, an answer can wait 40 ms between its parts.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
        token = secrets.token_hex(16)
        self.address = f"http://127.0.0.1:{self._socket.getsockname()[1]}/{token}/"
        self._embeddings = embeddings or Embeddings(collection, video_root)
        app = make_app(collection, token, discover, masker or LazyMasker(), self._embeddings, video_root)
        config = uvicorn.Config(app, log_level="warning", lifespan="off", ws="none", proxy_headers=False)
        self._collection, self._server, self._stopped = collection, uvicorn.Server(config), Event()

    def run(self) -> None:
        """Returns after Ctrl-C or ``stop``."""
        workers = Thread(target=self._read_on), Thread(target=self._embeddings.run, args=[self._stopped])
        for worker in workers:
            worker.start()
        try:
            self._server.run([self._socket])
        finally:
            self._stopped.set()
            for worker in workers:
                worker.join()

    def stop(self) -> None:
        self._server.should_exit = True

    def _read_on(self) -> None:
        with self._collection.lock:
            self._collection.record_classes()  # which a script may have given
        while not self._stopped.is_set():
            with self._collection.lock:
                busy = self._collection.catch_up()
            time.sleep(_BREATH_SECONDS if busy else _IDLE_SECONDS)
