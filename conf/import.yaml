# Make a study from annotation files, or from recordings alone.
#
# The format is recognised from each file. A recording with no annotation file stays unreviewed, and one with
# an empty file is a true negative. Whatever is left out is counted, and listed in skipped.csv.
#
# formats:
#   times:  raven audacity textgrid elan boris via sonic_visualiser table
#   boxes:  labelme coco voc yolo cvat mot megadetector camtrap_dp panaf chimpact
#   labels of whole clips or images:  recording_table class_directories
#
# examples:
#   chimpbench import media=/media/drive out=study
#   chimpbench import annotations=coding.boris media=videos "path_pattern={site}/{year}/*" out=study
#   chimpbench import annotations=tables media=audio label=Species drop_labels=noise out=study
#   chimpbench import annotations=calls.xlsx media=audio file_column=Tape "start_column=From (s)" \
#       "end_column=To (s)" "label=Call type" out=study
#   chimpbench import annotations=labels.csv media=clips out=study
#   chimpbench import annotations=clips-by-class drop_labels=noise unknown_labels=unsorted out=study
#   chimpbench import annotations=gt.txt format=mot fps=25 default_label=chimpanzee out=study
#   chimpbench import annotations=corrected media=videos reviewed_source=proposal add=true out=study
annotations: null       # a file, a directory of them, or a directory with a subdirectory of media per class
media: null             # the recordings' directory; without it they are listed by name, unchecked
proposals: null         # the output of `propose`, if the annotations are of its clips but are stored elsewhere
out: null               # the study directory; by default ./study
format: null            # by default, recognised from each file
encoding: utf-8         # of text files without a byte-order mark, such as windows-1252
add: false              # add to the study in out
overwrite: false        # replace the study in out
skip_invalid: false     # leave out inconsistent rows, such as an unpaired START, instead of stopping
missing_media: refuse   # for annotations whose recording is not in media: refuse (an error), skip, or keep by name

# Labels
label: null                 # the column or attribute, or [several] to join; `tier` for ELAN and TextGrid
default_label: null         # for annotations that have none; by default `unlabelled`
rename_labels: []           # "[NC=nut cracking,crack=nut cracking]"; the same new name merges them
drop_labels: []             # these become background: their recordings stay reviewed
keep_labels: []             # drop all others
tiers: []                   # the ELAN or TextGrid tiers to read; by default all
annotator: null             # read only this coder's rows of a table, or tiers of an ELAN file
behaviour_attribute: null   # a CVAT attribute whose runs of frames become events
min_score: null             # leave out annotations with a lower score

# Labels of whole recordings, from a table without times or a directory per class
class_columns: null     # such as [gibbon,owl]: a column per class, with marks such as 1 and 0, or x
label_separator: null   # such as "label_separator=';'", if a cell lists several labels
class_depth: null       # the level of the class directories; by default 1, or 2 under train, val and test
unknown_labels: null    # such as [unsure,unsorted]: recordings with these labels are unreviewed

# What counts as reviewed
reviewed: annotated     # or all: recordings that no annotation names are true negatives too
reviewed_labels: []     # the labels that were annotated; by default all
reviewed_source: null   # full, proposal or model; by default model for a detector's output, else full

# Metadata for held-out splits. AudioMoth names and camera tags are always read.
metadata: null          # a CSV file or workbook with a `file` column, and year, site, recorded_at, ...
path_pattern: null      # such as "{site}/{year}/*", for the end of each recording's path
metadata_columns: []    # columns of an annotation table that describe the whole recording
timezone: null          # such as Africa/Conakry
recorder_timezone: null # of recorder clocks that state no UTC offset, such as UTC; by default timezone

# Tables. Columns with common names, such as file, start, end and label, are found without these.
sheet: null             # by default, every sheet that has the columns
file_column: null
start_column: null      # a [list], with one for end_column, gives an event for each phase of a call
end_column: null
duration_column: null
phases: []              # the phases' labels; by default from their columns' names
individual_column: null
track_column: null
score_column: null
time_unit: null         # s, ms or frames; by default from the column's name, else s

# BORIS
observations: []        # the observations to read, such as "[*_coderA]"; by default all
time_offset: null       # seconds to subtract from the times of an export that does not store its time offset

# For recordings whose files are not available
fps: null               # frames per second; if given, it also replaces a video's own timestamps
size: null              # such as 1920x1080
duration: null          # seconds that each recording lasts
