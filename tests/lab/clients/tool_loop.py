"""python tool_loop.py CLIENT URL MODEL: the model must call a tool to answer. It prints what happened."""

import asyncio
import json
import sys

import anthropic
import openai

client, url, model = sys.argv[1:]
QUESTION = "What is the weather in Oslo?"
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"name": "get_weather", "description": "Get the current weather in a city."}
# It is more than the service's whole length.
MOST_TOKENS = 64000
cities = []


def get_weather(city: str) -> str:
    """Get the current weather in a city."""
    cities.append(city)
    return "Snow, 17 degrees below zero."


def with_openai():
    api, messages = openai.OpenAI(base_url=f"{url}/v1", api_key="none"), [{"role": "user", "content": QUESTION}]
    options = {"model": model, "tools": [{"type": "function", "function": TOOL | {"parameters": SCHEMA}}]}
    options |= {"temperature": 0, "max_tokens": MOST_TOKENS}
    while (turn := api.chat.completions.create(messages=messages, **options).choices[0].message).tool_calls:
        messages.append(turn)
        for call in turn.tool_calls:
            result = get_weather(**json.loads(call.function.arguments))
            messages.append({"role": "tool", "tool_call_id": call.id, "content": result})
    return turn.content


def with_anthropic():
    api, messages = anthropic.Anthropic(base_url=url, api_key="none"), [{"role": "user", "content": QUESTION}]
    options = {"model": model, "tools": [TOOL | {"input_schema": SCHEMA}], "max_tokens": MOST_TOKENS}
    while True:
        with api.messages.stream(messages=messages, extra_body={"temperature": 0}, **options) as stream:
            turn = stream.get_final_message()
        if turn.stop_reason != "tool_use":
            return "".join(block.text for block in turn.content)
        calls = [block for block in turn.content if block.type == "tool_use"]
        results = [{"type": "tool_result", "tool_use_id": one.id, "content": get_weather(**one.input)} for one in calls]
        messages += [{"role": "assistant", "content": turn.content}, {"role": "user", "content": results}]


def with_pydantic_ai():
    from pydantic import BaseModel
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel
    from pydantic_ai.providers.openai import OpenAIProvider

    class Place(BaseModel):
        city: str

    served = OpenAIChatModel(model, provider=OpenAIProvider(base_url=f"{url}/v1", api_key="none"))
    agent = Agent(served, model_settings={"temperature": 0})
    assert agent.run_sync("She lives in Oslo. In which city does she live?", output_type=Place).output.city == "Oslo"
    agent.tool_plain(get_weather)
    return agent.run_sync(QUESTION).output


def with_openai_agents():
    import agents

    agents.set_tracing_disabled(True)
    served = agents.OpenAIResponsesModel(model, openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none"))
    settings, tools = agents.ModelSettings(temperature=0), [agents.function_tool(get_weather)]
    return asyncio.run(
        agents.Runner.run(agents.Agent("a", model=served, model_settings=settings, tools=tools), QUESTION)
    ).final_output


answer = globals()[f"with_{client}"]()
print(json.dumps({"cities": cities, "answer": answer}))
