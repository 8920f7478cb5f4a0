"""How the chain writer talks to an OpenAI-compatible server: what it tries again, and when it gives up."""

import json
import os
import random
import re
import threading
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

import openai

from nanocot.process import InputError
from nanocot.tools import chain_prompts
from nanocot.tools.chain_replies import Reply

TRIES = 8  # for one question, while the server is busy
TRIES_TO_CONNECT = 3  # until the server has answered once, silence is more likely a wrong --url than an outage
FIRST_WAIT = 1.0  # seconds; it doubles with each try
LONGEST_WAIT = 60
LONGEST_RETRY_AFTER = 300
EXCERPT = 300  # characters of what a server says

BAD_REQUEST = (400, 413, 422)  # which may be one row's fault, such as its length
BUSY = (408, 409, 429)
NO_QUOTA = ("insufficient_quota", "credit_balance_exhausted", "spend_limit_exceeded", "usage_limit_exceeded")
UNFINISHED = {"length": "cut off at --max-tokens", "content_filter": "refused"}


@dataclass(frozen=True)
class ServerSettings:
    url: str
    model: str
    key_from: str | None  # the name of an environment variable
    max_tokens: int
    max_requests: int | None
    schema: bool  # whether to ask for structured output


class TryAgain(Exception):
    """A failure that may pass. `wait` is in seconds, if it is known."""

    def __init__(self, trouble: str, wait: float | None = None):
        super().__init__(trouble)
        self.wait = wait


class Hopeless(Exception):
    """A failure that every further request would meet."""


class Server:
    """Shared by all threads."""

    def __init__(self, settings: ServerSettings):
        self.settings = settings
        self.client = openai.OpenAI(base_url=settings.url, api_key=read_key(settings), max_retries=0)
        self.limit_name = "max_tokens"  # no one name works everywhere, and this one is refused, never ignored
        self.requests = 0
        self.has_answered = False
        self.why_stopped = ""
        self.stopped = threading.Event()
        self.lock = threading.Lock()

    def stop(self, why: str) -> None:
        """Send no further request. The first reason stands."""
        self.why_stopped = self.why_stopped or self.redact(why)
        self.stopped.set()

    def redact(self, text: str) -> str:
        key = self.client.api_key
        is_secret = len(key) > 7  # local servers take any word, such as "none"
        return text.replace(key, "[key]") if is_secret else text

    def ask(self, question: str, summaries: bool) -> Reply | None:
        """None if the run stopped for a reason that has nothing to do with this question."""
        for tries in range(1, TRIES + 1):
            if not self.claim_request():
                return None
            try:
                return self.send(question, summaries)
            except Hopeless as error:
                self.stop(str(error))
            except TryAgain as error:
                if tries == TRIES_TO_CONNECT and not self.has_answered:
                    self.stop(f"the server cannot be reached: {error}")
                elif tries == TRIES:
                    self.stop(f"the server keeps failing: {error}")
                    return Reply(self.settings.model, str(error), "the server kept failing")
                else:
                    self.stopped.wait(backoff(tries) if error.wait is None else error.wait)
        return None

    def claim_request(self) -> bool:
        """Count one more request, if one may be sent."""
        with self.lock:
            if self.requests == self.settings.max_requests:
                self.stop(f"--max-requests {self.requests} is reached")
            if self.stopped.is_set():
                return False
            self.requests += 1
            return True

    def send(self, question: str, summaries: bool) -> Reply:
        request: dict[str, Any] = {
            "model": self.settings.model,
            "messages": chain_prompts.messages(question, summaries),
            self.limit_name: self.settings.max_tokens,
        }
        if self.settings.schema:
            request["response_format"] = chain_prompts.response_format(summaries)
        try:
            response = self.client.chat.completions.with_raw_response.create(**request)
        except openai.APIConnectionError as error:
            raise TryAgain(self.redact(str(error.__cause__ or error))) from None
        except openai.APIStatusError as error:
            self.has_answered = True
            return self.refusal(error, request)
        self.has_answered = True
        return read_completion(self.redact(response.http_response.text), self.settings.model)

    def refusal(self, error: openai.APIStatusError, request: dict) -> Reply:
        """An error status as the reply to this one request. Raises TryAgain or Hopeless if it concerns others too."""
        status = error.status_code
        body = self.redact(error.response.text)
        trouble = f"{status} {body[:EXCERPT]}"
        if status == 402 or any(code in body for code in NO_QUOTA):
            raise Hopeless("the quota is used up")
        if status == 400 and "max_tokens" in request and "max_completion_tokens" in body:
            self.limit_name = "max_completion_tokens"
            raise TryAgain(trouble, wait=0)
        if status in BAD_REQUEST:
            return Reply(self.settings.model, trouble, "not accepted by the server")
        if status == 401:
            raise Hopeless(f"the server answered {trouble}; name your key with --key-from")
        if status < 500 and status not in BUSY:
            raise Hopeless(f"the server answered {trouble}")

        retry_after = error.response.headers.get("retry-after", "")
        if not re.fullmatch(r"\d+\.?\d*", retry_after):
            raise TryAgain(trouble)
        if float(retry_after) > LONGEST_RETRY_AFTER:
            raise Hopeless(f"the server asks to wait {retry_after} seconds: {trouble}")
        raise TryAgain(trouble, wait=float(retry_after))


def read_key(settings: ServerSettings) -> str:
    """OpenAI's key goes to no other host unless the user names it."""
    variable = settings.key_from
    if host_of(settings.url) == "api.openai.com" and not variable:
        variable = "OPENAI_API_KEY"
    if not variable:
        return "none"
    key = os.environ.get(variable, "").strip()
    if not key or not key.isascii() or not key.isprintable():
        raise InputError("the environment variable that should hold the key is not set, or holds more than a key")
    return key


def host_of(url: str) -> str:
    wrong = InputError("--url must be of the form http://localhost:8080/v1")
    try:
        parts = urlsplit(url)
        _ = parts.port  # raises unless it is a number
    except ValueError:
        raise wrong from None
    if parts.scheme not in ("http", "https") or not parts.hostname:
        raise wrong
    return parts.hostname


def backoff(tries: int) -> float:
    """Seconds to wait, with jitter so that the threads do not return together."""
    seconds = min(FIRST_WAIT * 2 ** (tries - 1), LONGEST_WAIT)
    return seconds * random.uniform(1, 1.5)


def read_completion(body: str, model: str) -> Reply:
    usage = {}
    try:
        completion = json.loads(body)
        counts = completion.get("usage") or {}
        usage = {name: counts.get(name) or 0 for name in ("prompt_tokens", "completion_tokens")}
        choice = completion["choices"][0]
        message = choice["message"]
        if message.get("refusal"):
            return Reply(model, str(message["refusal"]), "refused", usage)
        content = str(message.get("content") or "")
        return Reply(model, content, UNFINISHED.get(choice.get("finish_reason")), usage)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return Reply(model, body[:EXCERPT], "malformed", usage)
