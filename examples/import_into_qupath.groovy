// Adds the objects of a wsi-engine results folder to the matching images of the open QuPath project (0.4 or later).
// Images that already have Tissue or Tumor annotations are left alone. Close the open image first.

import qupath.lib.io.PathIO
import static qupath.lib.scripting.QP.getProject

def results = new File("/path/to/results")

def bySource = [:]
new File(results, "measured").traverse(
    preDir: { it.name.endsWith(".zarr") || it.name.startsWith(".") ? groovy.io.FileVisitResult.SKIP_SUBTREE : null },
    nameFilter: ~/.*\.record\.json/
) { file ->
    def record = com.google.gson.JsonParser.parseString(file.getText("UTF-8")).asJsonObject
    if (record.get("status").asString == "ok")
        bySource[record.get("source").asString.replace("\\", "/")] = record
}

for (entry in getProject().getImageList()) {
    // The slides may be mounted elsewhere here, so the folder's and the file's name decide.
    def tail = "/" + entry.getURIs().first().path.split("/").takeRight(2).join("/")
    def matches = bySource.findAll { source, record -> source.endsWith(tail) }.values()
    if (matches.size() != 1) {
        println "${entry.imageName}: ${matches.size()} results fit, so none is added."
        continue
    }
    def record = matches.first()
    def data = entry.readImageData()
    def server = data.server
    def geojson = record.get("geojson").asString
    def isWhole = server.serverType.toLowerCase().contains("openslide")
    if (!isWhole) {
        // Bio-Formats opens each scanned region, and the macro, as an image of its own. Their sizes tell them apart.
        def store = new File(results, record.get("zarr").asString + "/.zattrs").getText("UTF-8")
        def boxes = com.google.gson.JsonParser.parseString(store).asJsonObject.getAsJsonObject("wsi_engine").getAsJsonArray("scanned")
        def fitting = (0..<boxes.size()).findAll { index ->
            def (left, top, right, bottom) = boxes.get(index).asJsonArray.collect { it.asInt }
            right - left == server.width && bottom - top == server.height
        }
        if (fitting.size() != 1)
            geojson = null
        else if (boxes.size() > 1)
            geojson = geojson.replaceFirst(/\.geojson$/, ".region-${fitting[0] + 1}.geojson")
    }
    if (geojson == null) {
        println "${entry.imageName}: its size does not single out a scanned region. If it is one, drag its GeoJSON onto it."
    } else if (data.hierarchy.annotationObjects.any { it.pathClass?.name in ["Tissue", "Tumor"] }) {
        println "${entry.imageName}: it is already annotated."
    } else {
        data.hierarchy.addObjects(PathIO.readObjects(new File(results, geojson)))
        entry.saveImageData(data)
        println "${entry.imageName}: added."
    }
    server.close()
}
