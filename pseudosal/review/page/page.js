// The page's parts, in the order in which they hear of an event.
import "selection";
import "saving";
import "viewer";
import "gestures";
import "gallery";
import "cut";
import "rerun";
import { arrive } from "place";
import { served } from "server";

document.body.classList.toggle("served", served);
arrive();
