// Talking to the server. Addresses are relative, so each carries the token that is in the page's own.

export class Unreachable extends Error {
  message = "The server does not answer. If it was stopped, run torchtubes review again and open the new address.";
}

export const connection = { missed: false }; // whether a request has gone unanswered since this was last reset

export const url = (name, query = {}) => `api/${name}?${new URLSearchParams(query)}`;
export const frameUrl = (video, frame, side) => url("frame", { video, frame, side }); // for frames in a row
export const stillUrl = (video, frame, side) => url("still", { video, frame, side });

export async function request(address, options) {
  const response = await fetch(address, options).catch(() => {
    connection.missed = true;
    throw new Unreachable();
  });
  if (!response.ok) throw new Error(await response.text());
  return response;
}

export const get = async (name, query) => (await request(url(name, query))).json();

export async function post(name, body) {
  const options = { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  return (await request(url(name), options)).json();
}
