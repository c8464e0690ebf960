// Requests to the server. Addresses are relative, so that each carries the secret in the page's own.

const RETAINED_CLIP_COUNT = 12;

export class RequestError extends Error {
  /** `status` is 0 if the server did not answer. */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

async function sendRequest(path, method = "GET", body = undefined) {
  let response;
  try {
    const headers = { "Content-Type": "application/json" };
    response = await fetch(`api/${path}`, { method, headers, body: JSON.stringify(body) });
  } catch {
    throw new RequestError("The server does not answer.", 0);
  }
  if (response.status === 403) throw new RequestError("The server was restarted with another address.", 0);
  if (!response.ok) {
    const { error } = await response.json().catch(() => ({ error: response.statusText }));
    throw new RequestError(error, response.status);
  }
  return response;
}

export async function requestJson(path, method, body) {
  return (await sendRequest(path, method, body)).json();
}

async function downloadFile(path) {
  return URL.createObjectURL(await (await sendRequest(path)).blob());
}

async function downloadClip(item) {
  const path = `items/${item.index}`;
  const clip = await requestJson(`${path}/clip`);
  [clip.mediaUrl, clip.spectrogramUrl] = await Promise.all([
    downloadFile(`${path}/media`),
    clip.band ? downloadFile(`${path}/spectrogram`) : null,
  ]);
  return clip;
}

const clips = new Map();

/** Return a promise of an item's clip. The most recently requested ones are kept, and failures are not. */
export function loadClip(item) {
  const promise = clips.get(item.index) ?? downloadClip(item);
  clips.delete(item.index);
  clips.set(item.index, promise);
  promise.catch(() => clips.delete(item.index));
  if (clips.size > RETAINED_CLIP_COUNT) {
    const [index, oldest] = clips.entries().next().value;
    clips.delete(index);
    oldest.then((clip) => [clip.mediaUrl, clip.spectrogramUrl].forEach(URL.revokeObjectURL), () => {});
  }
  return promise;
}
