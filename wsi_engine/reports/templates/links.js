// The viewer's address holds a secret, so only a page that the viewer serves can lead to it.
const isServed = /^\/[\w-]{22}\/results\//.test(location.pathname) && location.protocol === "http:";
document.getElementById("viewer").hidden = !isServed;
document.getElementById("no-viewer").hidden = isServed;
