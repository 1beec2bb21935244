"""The minimal Faust agent, as a baseline: it forwards each record once, without deserializing it."""

import asyncio
import sys
from pathlib import Path

import faust


async def main(broker_address, input_topic_name, output_topic_name, data_directory):
    app = faust.App(
        f"{input_topic_name}.forwarder",
        broker=f"kafka://{broker_address}",
        datadir=Path(data_directory),
        key_serializer="raw",
        value_serializer="raw",
        web_enabled=False,
        topic_allow_declare=False,
        topic_disable_leader=True,
        stream_recovery_delay=0,
    )
    output_topic = app.topic(output_topic_name)

    @app.agent(app.topic(input_topic_name))
    async def forward_records(stream):
        async for key, value in stream.items():
            await output_topic.send(key=key, value=value)

    await app.start()
    await app.wait_until_stopped()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
