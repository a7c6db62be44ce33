import { startBanners } from "./banners.js";
import { startChat } from "./chat/panel.js";
import { ignoreDoubleClicks } from "./dom.js";
import { keepFields } from "./fields.js";
import { startKey } from "./key.js";
import { Service } from "./service.js";
import { startSpeech } from "./speech/panel.js";
import { startStatus } from "./status.js";
import { startTabs } from "./tabs.js";
import { startTheme } from "./theme.js";

const service = new Service();

ignoreDoubleClicks();
keepFields();
startTheme();
startTabs();
startKey(() => service.refresh());
startBanners(service);
const chat = startChat(service);
startSpeech(service, chat.askAbout);
startStatus(service);
service.watch();
