// Starts report.html, whose downloads are the files beside it.

import { pageData } from "view/dom.js";
import { showResult } from "view/result.js";

const { report, details, artifacts } = pageData();
const urls = Object.fromEntries(artifacts.map((name) => [name, encodeURIComponent(name)]));
const title = report.model_file ?? "Optimized model";
showResult(document.getElementById("result"), { title, report, details, urls });
