name: napari-ttt
display_name: napari-ttt
categories: ["Visualization", "IO", "Measurement", "Segmentation"]
visibility: public
contributions:
  commands:
    - id: napari-ttt.get_reader
      title: Open a whole-slide image
      python_name: napari_ttt.viewer.reader:get_reader
    - id: napari-ttt.hgsc_nest
      title: Open the tumour nest sample
      python_name: napari_ttt.viewer.reader:hgsc_nest
    - id: napari-ttt.hgsc_stroma
      title: Open the stroma sample
      python_name: napari_ttt.viewer.reader:hgsc_stroma
    - id: napari-ttt.prostate
      title: Open the prostate sample
      python_name: napari_ttt.viewer.reader:prostate
    - id: napari-ttt.main_dock
      title: Show all of napari-ttt
      python_name: napari_ttt.viewer.docks.main:MainDock
    - id: napari-ttt.slide_dock
      title: Show the Slide dock
      python_name: napari_ttt.viewer.docks.slide:SlideDock
    - id: napari-ttt.adapt_dock
      title: Show the Adapt dock
      python_name: napari_ttt.viewer.docks.adapt:AdaptDock
    - id: napari-ttt.shift_dock
      title: Show the Shift dock
      python_name: napari_ttt.viewer.docks.shift:ShiftDock
    - id: napari-ttt.context_dock
      title: Show the Context dock
      python_name: napari_ttt.viewer.docks.context:ContextDock
  readers:
    - command: napari-ttt.get_reader
      accepts_directories: true
      filename_patterns:
        ["*.svs", "*.tif", "*.tiff", "*.ndpi", "*.mrxs", "*.scn", "*.dcm", "*.bif", "*.vms", "*.vmu",
         "*.svslide", "*.czi", "*.avs", "*.btf", "*.tf2", "*.tf8", "*.qptiff", "*.ptif", "*.ptiff",
         "*.png", "*.jpg", "*.jpeg"]
  sample_data:
    - command: napari-ttt.hgsc_nest
      key: hgsc-nest
      display_name: Serous carcinoma, tumour nest (H&E)
    - command: napari-ttt.hgsc_stroma
      key: hgsc-stroma
      display_name: Serous carcinoma, stroma (H&E)
    - command: napari-ttt.prostate
      key: prostate
      display_name: Prostate (H&E)
  widgets:
    - command: napari-ttt.main_dock
      display_name: All docks
    - command: napari-ttt.slide_dock
      display_name: Slide
    - command: napari-ttt.adapt_dock
      display_name: Adapt
    - command: napari-ttt.shift_dock
      display_name: Shift
    - command: napari-ttt.context_dock
      display_name: Context
