// The client of the HTTP API.

import { setState } from "./state.js";

/** Return the API URL for `path`. Array values in `query` repeat, and empty values are omitted. */
export function buildUrl(path, query = {}) {
  const pairs = Object.entries(query).flatMap(([name, values]) =>
    [values].flat().map((value) => [name, value]),
  );
  const search = String(new URLSearchParams(pairs.filter(([, value]) => value != null && value !== "")));
  return `v1/${path}${search && `?${search}`}`;
}

/** Send `body` as JSON and return the parsed response. On failure, throw an Error with the HTTP `status`. */
export async function sendRequest(method, requestUrl, body) {
  let response;
  try {
    response = await fetch(requestUrl, {
      method,
      headers: body ? { "content-type": "application/json" } : {},
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(method === "GET" ? 15000 : 60000),
    });
  } catch {
    throw new Error("the server can't be reached");
  }
  if (response.ok) return response.status === 204 ? null : response.json();
  if (response.status === 401)
    setState({ signInRequired: true, session: null, data: null, conversation: null });
  const { detail } = await response.json().catch(() => ({}));
  throw Object.assign(new Error(detail ?? `the server returned status ${response.status}`), {
    status: response.status,
  });
}

export const getJson = (path, query) => sendRequest("GET", buildUrl(path, query));
export const getConversationPath = (id) => `conversations/${encodeURIComponent(id)}`;
