// Polls the server's state. Every value is rendered as text, never as markup.
const COLORS = { normal: "#3cff5a", elevated: "#ff463c" };
const getElement = (id) => document.getElementById(id);
const formatCode = (code) => (code ?? "").replaceAll("_", " ");
const formatQuantity = (value, unit) => (value == null ? "" : `${value.toFixed(1)} ${unit}`);
const formatResultLines = (face) => [face.decision, face.reason].filter(Boolean).map(formatCode);

async function fetchWithToken(path) {
  const token = sessionStorage.getItem("token");
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  return fetch(path, { headers, signal: AbortSignal.timeout(3000) });
}

async function renderCamera(camera, index) {
  const cameras = getElement("cameras");
  if (!cameras.children[index]) cameras.append(getElement("camera").content.cloneNode(true));
  const [heading, canvas, status] = cameras.children[index].children;
  heading.textContent = camera.camera + (camera.simulated ? " (simulated)" : "");
  const state = [camera.online ? "" : "offline", formatCode(camera.fault)].filter(Boolean).join(": ") || "live";
  const mode = camera.relative ? ", no blackbody: relative results only" : "";
  status.textContent = `${state.replace(/\.$/, "")}${mode}. ${camera.screened} frames screened, ${camera.dropped} dropped.`;
  status.className = state === "live" ? "" : "fault";

  const response = camera.preview && (await fetchWithToken(`preview?${new URLSearchParams({ camera: camera.camera })}`));
  const image = response?.ok && (await createImageBitmap(await response.blob()));
  const scale = canvas.width / camera.shape[1];
  canvas.height = camera.shape[0] * scale;
  const context = canvas.getContext("2d");
  if (image) {
    context.drawImage(image, 0, 0, canvas.width, canvas.height);
    image.close();
  }
  Object.assign(context, { font: "22px system-ui", lineWidth: 4, lineJoin: "round" });
  for (const face of camera.faces) {
    const [x0, y0, x1, y1] = face.box.map((coordinate) => coordinate * scale);
    context.strokeStyle = context.fillStyle = COLORS[face.decision] ?? "#ffd250";
    context.strokeRect(x0, y0, x1 - x0, y1 - y0);
    context.strokeStyle = "#000";
    [`#${face.track}`, ...formatResultLines(face)].forEach((line, row) => {
      context.strokeText(line, x0, y1 + 22 * (row + 1));
      context.fillText(line, x0, y1 + 22 * (row + 1));
    });
  }
}

function createEventRow(event) {
  const row = document.createElement("tr");
  row.className = event.decision;
  const cells = [
    event.time > 1e9 ? new Date(event.time * 1000).toLocaleTimeString() : formatQuantity(event.time, "s"),
    event.camera,
    `#${event.track}`,
    formatResultLines(event).join(": "),
    formatQuantity(event.skin_celsius, "°C"),
    formatQuantity(event.core_celsius, "°C"),
    formatQuantity(event.relative_kelvin, "K"),
    formatQuantity(event.distance_m, "m"),
  ];
  for (const text of cells) row.insertCell().textContent = text;
  return row;
}

async function pollState() {
  let error = "";
  let logFault = "";
  try {
    const response = await fetchWithToken("state");
    getElement("login").hidden = response.status !== 401;
    const state = await response.json();
    if (response.ok) {
      getElement("events").replaceChildren(...[...state.events, ...state.unlogged_events].reverse().map(createEventRow));
      logFault = state.log_fault;
      await Promise.all(state.cameras.map(renderCamera));
    } else error = state.detail;
  } catch {
    error = "The server does not answer. Nobody is being screened.";
  }
  if (error) getElement("cameras").replaceChildren();
  Object.assign(getElement("alert"), { textContent: error || logFault, hidden: !(error || logFault) });
  setTimeout(pollState, 200);
}

getElement("login").addEventListener("submit", (event) => {
  event.preventDefault();
  sessionStorage.setItem("token", event.target.token.value);
});
pollState();
