"""The encoder stage: copy the encoder into the study once, so that a change on the hub changes no bag."""

from mastos.features.bags.card import CARD_FILE, planned_kind, read_card
from mastos.features.bags.settings import EncoderSettings
from mastos.runtime.files import atomic, read_json, write_json
from mastos.tasks.manifests import read_manifest
from mastos.tasks.slide_subtype.inputs import kinds_of
from mastos.tasks.slide_subtype.settings import params_of
from mastos.tasks.study import StudyTask

_ASKED = "asked.json"


def run(study_task: StudyTask) -> None:
    params, folder = params_of(study_task), study_task.output("encoder")
    planned = planned_kind(params.encoder, params.tiles)
    # A cohort of other tools' bags needs no encoder, and so no download.
    needed = any(not planned.conflict(kind) for _, kind in kinds_of(read_manifest(study_task, "development"), planned))
    asked = params.encoder.model_dump(mode="json") if needed else None
    if needed and (folder / CARD_FILE).exists() and EncoderSettings(**read_json(folder / _ASKED)) == params.encoder:
        return
    with atomic(folder) as temporary:
        write_json(temporary / _ASKED, asked)
        if needed:
            from mastos.features.bags.fetching import fetch_encoder

            fetch_encoder(params.encoder, study_task.root, temporary)
    if card := read_card(folder):
        print(f"Encoder: {card.title}, {card.features} features.")
