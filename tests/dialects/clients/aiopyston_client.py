"""Drives a server with aiopyston. Usage: aiopyston_client.py URL TOKEN"""

import asyncio
import sys

from pyston import File, PystonClient
from pyston.exceptions import ExecutionError


async def main(url: str, token: str) -> None:
    assert url.startswith("http://127.0.0.1:"), url
    # Without base_url, the client would turn to the public service.
    client = PystonClient(api_key=token, base_url=f"{url}/api/v2/piston/")
    assert {"python", "c", "c++", "java"} <= await client.languages()
    [python] = await client.get_runtimes("py")

    source = File("import sys; print(input(), sys.argv[1:])")
    output = await client.execute("py", [source], version="3.10.0", stdin="é", args=["a b", "$c"])
    assert (str(output), output.version, output.run_stage.code) == ("é ['a b', '$c']\n", python.version, 0), output

    files = [File('#include "three.h"\nint main() { return THREE; }'), File("#define THREE 3", filename="three.h")]
    output = await client.execute("c", files)
    assert (output.compile_stage.code, output.run_stage.code) == (0, 3), output.raw_json

    try:
        await client.execute("python", [source], version="2")
    except ExecutionError as error:
        assert str(error) == "python-2 runtime is unknown", error
    else:
        raise AssertionError("Python 2 ran")
    await client.close_session()
    print("passed")


asyncio.run(main(*sys.argv[1:]))
