// Requests to the server. The token travels in a header, never in a cookie or a query string.

const login = document.getElementById("login");
let asking = null;

export function rememberToken(token) {
  sessionStorage.setItem("codemaps-token", token);
}

function askForToken() {
  asking ??= new Promise((resolve) => {
    login.onclose = () => {
      rememberToken(document.getElementById("token").value);
      asking = null;
      resolve();
    };
    login.showModal();
  });
  return asking;
}

async function send(path, body, signal) {
  const isJson = body !== undefined && !(body instanceof Blob);
  for (let busy = 0; ; ) {
    const token = sessionStorage.getItem("codemaps-token");
    const headers = { "Content-Type": isJson ? "application/json" : "application/octet-stream" };
    if (token) headers.Authorization = `Bearer ${token}`;
    const options = { method: body === undefined ? "GET" : "POST", body: isJson ? JSON.stringify(body) : body };
    const response = await fetch(`api/${path}`, { ...options, headers, signal }).catch((error) => {
      throw signal?.aborted ? error : new Error("The server cannot be reached. Is codemaps serve still running?");
    });
    if (response.ok) return response;
    if (response.status === 401) await askForToken();
    else if (response.status === 429 && ++busy < 4) await new Promise((resolve) => setTimeout(resolve, 400 * busy));
    else throw new Error((await response.json().catch(() => ({}))).detail ?? `The server answered ${response.status}.`);
  }
}

export const json = async (path, body, signal) => (await send(path, body, signal)).json();
export const blob = async (path, body) => (await send(path, body)).blob();

/** The path of an indexed image or an upload. */
export const photoPath = ({ id, upload }) => (upload ? `uploads/${encodeURIComponent(upload)}` : `images/${Number(id)}`);

export const picture = async (photo, size) => createImageBitmap(await blob(`${photoPath(photo)}/picture?size=${size}`));
