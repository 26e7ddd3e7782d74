// Shows the OpenAPI document, so that the reference needs nothing from a CDN.

const spec = await (await fetch("openapi.json")).json();
const reference = document.getElementById("reference");
const add = (parent, tag, textContent = "") => parent.appendChild(Object.assign(document.createElement(tag), { textContent }));

function typeOf(schema = {}) {
  if (schema.$ref) return schema.$ref.split("/").pop();
  if (schema.anyOf) return schema.anyOf.map(typeOf).join(" | ");
  if (schema.enum) return schema.enum.join(" | ");
  if (schema.prefixItems) return `[${schema.prefixItems.map(typeOf).join(", ")}]`;
  return schema.type === "array" ? `list of ${typeOf(schema.items)}` : (schema.type ?? "any");
}

function section(title, description, fields) {
  add(reference, "h2", title);
  add(reference, "p", description);
  const list = add(reference, "dl");
  for (const [name, required, schema, note = schema?.description] of fields) {
    const fallback = schema?.default === undefined ? "" : ` = ${JSON.stringify(schema.default)}`;
    add(list, "dt", name + (required ? " *" : ""));
    add(list, "dd", typeOf(schema) + fallback + (note ? `. ${note}` : ""));
  }
}

const bodies = (name, part) => Object.entries(part?.content ?? {}).map(([type, { schema }]) => [name, false, schema, type]);

for (const [path, methods] of Object.entries(spec.paths)) {
  for (const [method, { description, parameters = [], requestBody, responses }] of Object.entries(methods)) {
    const fields = parameters.map(({ name, required, schema }) => [name, required, schema]);
    section(`${method.toUpperCase()} ${path}`, description, [...fields, ...bodies("body", requestBody), ...bodies("answer", responses[200])]);
  }
}
for (const [name, { description, properties = {}, required = [] }] of Object.entries(spec.components.schemas)) {
  section(name, description, Object.entries(properties).map(([field, schema]) => [field, required.includes(field), schema]));
}
