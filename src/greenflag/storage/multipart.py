"""Streams one object to S3.

Parts go through botocore, which repeats one whose connection is cut. obstore would lose the whole upload.
"""

from __future__ import annotations

import io
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from greenflag.storage.clients import PART_BYTES

PARTS_AT_ONCE = 4


class Upload(io.RawIOBase):
    """`send(operation, **arguments)` makes one request about the object; `put` writes a small one whole."""

    def __init__(self, send: Callable[..., Any], put: Callable[[bytes], None]) -> None:
        self.send = send
        self.put = put
        self.position = 0
        self.pending = bytearray()
        self.upload_id: str | None = None
        self.parts: list[Future[Any]] = []
        self.senders = ThreadPoolExecutor(PARTS_AT_ONCE)

    def writable(self) -> bool:
        return True

    def tell(self) -> int:
        return self.position

    def write(self, data: Any) -> int:
        view = rest = memoryview(data).cast("B")
        while rest:
            if len(self.pending) == PART_BYTES:
                self._send_part()
            room = PART_BYTES - len(self.pending)
            self.pending += rest[:room]
            rest = rest[room:]
        self.position += len(view)
        return len(view)

    def finish(self) -> None:
        if self.upload_id is None:
            return self.put(bytes(self.pending))
        self._send_part()
        parts = [{"PartNumber": n, "ETag": part.result()["ETag"]} for n, part in enumerate(self.parts, 1)]
        self.senders.shutdown()
        self.send("complete_multipart_upload", UploadId=self.upload_id, MultipartUpload={"Parts": parts})

    def abandon(self) -> None:
        self.senders.shutdown(wait=False, cancel_futures=True)
        if self.upload_id:
            self.send("abort_multipart_upload", UploadId=self.upload_id)

    def _send_part(self) -> None:
        self.upload_id = self.upload_id or self.send("create_multipart_upload")["UploadId"]
        if len(self.parts) >= PARTS_AT_ONCE:
            self.parts[-PARTS_AT_ONCE].result()
        part = {"UploadId": self.upload_id, "PartNumber": len(self.parts) + 1, "Body": self.pending}
        self.pending = bytearray()
        self.parts.append(self.senders.submit(self.send, "upload_part", **part))
