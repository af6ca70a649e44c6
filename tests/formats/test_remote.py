"""Reading by URL, from servers that these tests start on loopback."""

import gzip
import http.server
import threading

import pytest
from helpers import numbers, raises, values

import pipeflow as pf

LINES = "".join(f"{number}\n" for number in range(50_000)).encode()
TEXT = LINES.decode().split()


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    numbers(1000).save(path := tmp_path_factory.mktemp("served") / "a.parquet")
    return {"a.txt": LINES, "a.txt.gz": gzip.compress(LINES), "a.parquet": path.read_bytes()}


@pytest.fixture(scope="module")
def web(files):
    class Handler(http.server.BaseHTTPRequestHandler):
        """The folder says how it behaves: `ranges`, `plain` (ignores them), `drops` or `drops-unannounced`."""

        def do_HEAD(self):
            self.answer(False)

        def do_GET(self):
            self.answer(True)

        def answer(self, with_body):
            _, mode, name = self.path.partition("?")[0].split("/")
            if name not in files:
                return self.send_error(404)
            body, asked = files[name], self.headers.get("Range") if mode == "ranges" else None
            self.send_response(206 if asked else 200)
            if asked:
                first, last = map(int, asked.removeprefix("bytes=").split("-"))
                self.send_header("Content-Range", f"bytes {first}-{last}/{len(body)}")
                body = body[first : last + 1]
            if not (with_body and mode == "drops-unannounced"):
                self.send_header("Content-Length", len(body))
            self.end_headers()
            return with_body and self.wfile.write(body[: len(body) // 2] if mode.startswith("drops") else body)

        def log_message(self, *_):
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


@pytest.mark.parametrize("streaming", [False, True])
def test_http(web, streaming):
    for path in ("ranges/a.txt", "plain/a.txt", "plain/a.txt.gz?token=1"):
        assert values(pf.TextFileDataset(f"{web}/{path}", streaming=streaming), "text") == TEXT
    assert values(pf.ParquetDataset(f"{web}/ranges/a.parquet", streaming=streaming)) == list(range(1000))
    with raises(FileNotFoundError, "gone.txt"):
        pf.TextFileDataset(f"{web}/plain/gone.txt")
    assert "secret" not in repr(pf.TextFileDataset(f"{web}/plain/a.txt?token=secret"))


@pytest.mark.parametrize("mode", ["drops", "drops-unannounced"])
@pytest.mark.parametrize("name", ["a.txt", "a.txt.gz", "a.parquet"])
def test_a_connection_that_drops_never_shortens_the_data(web, mode, name):
    source = pf.ParquetDataset if name == "a.parquet" else pf.TextFileDataset
    with raises((OSError, ValueError), name):
        list(source(f"{web}/{mode}/{name}", streaming=True))


def test_s3(files, monkeypatch):
    import s3fs
    from moto.server import ThreadedMotoServer

    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        options = {
            "key": "dummy",
            "secret": "dummy",
            "endpoint_url": f"http://127.0.0.1:{server.get_host_and_port()[1]}",
        }
        store = s3fs.S3FileSystem(**options)
        store.mkdir("bucket", region_name="eu-west-1")
        store.pipe({f"bucket/{name}": content for name, content in files.items()})
        store.pipe({"bucket/text/1.txt": b"a", "bucket/text/_SUCCESS": b"x"})
        assert (
            values(pf.TextFileDataset("s3://bucket/a.txt*", streaming=True, storage_options=options), "text")
            == TEXT * 2
        )
        assert values(pf.TextFileDataset("s3://bucket/text", storage_options=options), "text") == ["a"]
        assert values(pf.ParquetDataset("s3://bucket/*.parquet", storage_options=options)) == list(range(1000))
        assert pf.transforms.ReadFile("s3://bucket", storage_options=options)("text/1.txt") == b"a"
    finally:
        server.stop()
