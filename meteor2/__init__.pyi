# For type checkers and editors, which cannot follow the late imports of `__init__.py`.

from meteor2.data.calibration.importer import import_rig as import_rig
from meteor2.data.labels.dataset import label_recordings as label_recordings
from meteor2.data.labels.pictures import draw_labels as draw_labels
from meteor2.data.recordings import open_recording as open_recording
from meteor2.data.replay import run_bundle as run_bundle
from meteor2.data.rig_pictures import show_rig as show_rig
from meteor2.data.rig_source import load_rig as load_rig
from meteor2.drive.routes import drive_model as drive_model
from meteor2.export.board_results import import_board_results as import_board_results
from meteor2.export.compare import compare_lifts as compare_lifts
from meteor2.export.mend import rewrite_model as rewrite_model
from meteor2.export.pipeline import export_bundle as export_bundle
from meteor2.export.placement import place_graph as place_graph
from meteor2.export.retable import retable_bundle as retable_bundle
from meteor2.geometry.camera import Camera as Camera
from meteor2.geometry.rig import Rig as Rig
from meteor2.model.checkpoint import load_checkpoint as load_checkpoint
from meteor2.model.checkpoint import save_checkpoint as save_checkpoint
from meteor2.model.network import build_network as build_network
from meteor2.runtime.frames import Frame as Frame
from meteor2.runtime.jobs import bench_bundle as bench_bundle
from meteor2.runtime.jobs import verify_bundle as verify_bundle
from meteor2.runtime.model import Model as Model
from meteor2.runtime.model import load_bundle as load_bundle
from meteor2.runtime.perception import Perception as Perception
from meteor2.runtime.perception import Raster as Raster
from meteor2.simulator.scenes import simulate_scenes as simulate_scenes
from meteor2.spec.errors import CheckFailed as CheckFailed
from meteor2.spec.errors import InputError as InputError
from meteor2.spec.errors import Meteor2Error as Meteor2Error
from meteor2.spec.errors import ToolchainError as ToolchainError
from meteor2.targets.catalogue import list_targets as list_targets
from meteor2.targets.check import check_model as check_model
from meteor2.targets.setup import set_up_target as set_up_target
from meteor2.train.evaluation import evaluate_model as evaluate_model
from meteor2.train.run import train_network as train_network

__version__: str
